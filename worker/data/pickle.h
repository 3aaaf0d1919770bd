/* Reads the data in a Python pickle of a dictionary, and runs none of it.
 *
 * A pickle is a program for a small stack machine. This one builds an inert tree: where Python
 * would import a function and call it, it only notes the name and the arguments. NumPy's arrays are
 * then recognised by the shape of those notes. It takes protocols 2 to 5, from Python 2 or 3. */
#pragma once

#include "worker/data/array.h"
#include "worker/data/texts.h"

enum { YK_PICKLE_MAX_OPERATIONS = 1 << 21 }; /* CIFAR-100's training set takes 200,000. */

typedef struct yk_pickle yk_pickle;

/* `file` must outlive the result. */
yk_status yk_pickle_parse(yk_bytes file, yk_pickle **out, yk_error *err);
void yk_pickle_destroy(yk_pickle *pickle); /* Accepts NULL. */

/* A NumPy array of integers, or a list of them. It points into the file or into the pickle. */
yk_status yk_pickle_array(yk_pickle *pickle, const char *key, yk_array *out, yk_error *err);

/* Adds the strings of a list. */
yk_status yk_pickle_texts(const yk_pickle *pickle, const char *key, yk_texts *out, yk_error *err);
