/* A command line, with a null byte after each word. */
#include "cli/flags.h"

#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *words[2 * YK_MAX_OVERRIDES] = {NULL};
    size_t count = 0;
    for (size_t at = 0; at < size && count + 1 < 2 * YK_MAX_OVERRIDES;
         at += strlen(words[count++]) + 1)
        words[count] = strndup((const char *)data + at, size - at);
    yk_arguments arguments;
    yk_error err;
    yk_arguments_parse(words, "train", ~YK_FLAG(INPUTS), &arguments, &err);
    yk_arguments_parse(words, "predict", ~YK_FLAG(COMMAND), &arguments, &err);
    while (count > 0) free(words[--count]);
    return 0;
}
