/* Characters, to and from UTF-8. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { YK_CODE_POINTS = 0x110000, YK_UTF8_MOST_BYTES = 4 };

/* The length of the character that `size` bytes, one or more, start with. 0 if it is malformed. */
static inline size_t yk_utf8_read(const void *text, size_t size, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *at = text;
    *code = at[0];
    if (at[0] < 0x80) return 1;
    const size_t length = at[0] < 0xe0 ? 2 : at[0] < 0xf0 ? 3 : 4;
    if (at[0] < 0xc0 || at[0] >= 0xf8 || length > size) return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if (at[i] >> 6 != 2) return 0;
        *code = *code << 6 | (at[i] & 0x3f);
    }
    const bool is_surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code < least[length] || *code >= YK_CODE_POINTS || is_surrogate ? 0 : length;
}

static inline bool yk_is_utf8(const void *text, size_t size) {
    uint32_t code = 0;
    for (size_t at = 0, length = 0; at < size; at += length)
        if ((length = yk_utf8_read((const char *)text + at, size - at, &code)) == 0) return false;
    return true;
}

typedef struct {
    char text[YK_UTF8_MOST_BYTES + 1];
} yk_character;

static inline yk_character yk_utf8_write(uint32_t code) {
    yk_character out = {{(char)code}};
    if (code < 0x80) return out;
    const int length = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (int i = length - 1; i > 0; i--, code >>= 6) out.text[i] = (char)(0x80 | (code & 0x3f));
    out.text[0] = (char)(0xff00U >> length | code);
    return out;
}
