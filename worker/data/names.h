/* The names of a model's classes, as they are saved with it: a JSON list of strings. For a model of
 * text they are the characters of its vocabulary. */
#pragma once

#include "base/file.h"
#include "worker/data/texts.h"

/* For yk_free. NULL if there are no names. */
yk_status yk_names_write(const yk_texts *names, char **json, yk_error *err);

/* Adds those that a safetensors file carries, if it has any in that form. */
yk_status yk_names_read(yk_bytes file, yk_texts *names, yk_error *err);
