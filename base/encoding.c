#include "base/encoding.h"

#include <iconv.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

enum { MOST_GROWTH = 3 }; /* Bytes of UTF-8 for one of the file. */

static bool starts_with(yk_bytes file, const char *mark) {
    return file.size >= strlen(mark) && memcmp(file.data, mark, strlen(mark)) == 0;
}

static bool convert(const char *encoding, yk_bytes file, char *utf8, size_t *size) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) return false;
    char *from = (char *)file.data, *to = utf8;
    size_t room = MOST_GROWTH * file.size;
    const bool converted = iconv(converter, &from, &file.size, &to, &room) != (size_t)-1;
    iconv_close(converter);
    *size = (size_t)(to - utf8);
    return converted;
}

yk_status yk_text_decode(yk_bytes file, char **utf8, size_t *size, yk_error *err) {
    if (starts_with(file, "\xef\xbb\xbf")) file = (yk_bytes){file.data + 3, file.size - 3};
    char *text = NULL;
    YK_TRY(YK_NEW(text, MOST_GROWTH * file.size, err));
    const bool converted =
        starts_with(file, "\xff\xfe") || starts_with(file, "\xfe\xff")
            ? convert("UTF-16", file, text, size)
            : convert("UTF-8", file, text, size) || convert("CP1252", file, text, size);
    const yk_status status =
        converted ? YK_OK
                  : yk_fail(err, YK_BAD_INPUT, "save the file as UTF-8 text", "this is not text");
    YK_HAND_OVER(status, text, utf8, yk_free);
}
