#include "server/pictures/page.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "server/pictures/html.h"

extern const char yk_style_sheet[]; /* report.css, by a rule in BUILD. */

void yk_page_draw_head(FILE *page, const char *title, const char *subtitle, bool is_live) {
    yk_html(page, "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\n"
                  "<meta http-equiv='Content-Security-Policy' "
                  "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
                  "<meta name='viewport' content='width=device-width, initial-scale=1'>\n");
    if (is_live) yk_html(page, "<meta http-equiv='refresh' content='10'>\n");
    yk_html(page, "<title>%s: %s</title>\n<style>\n", title, subtitle);
    fputs(yk_style_sheet, page);
    yk_html(page, "</style></head>\n");
}

yk_status yk_page_write(const char *path, void (*draw)(FILE *page, const void *context),
                        const void *context, yk_error *err) {
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    if (page == NULL) return yk_fail_no_memory(err, BUFSIZ);
    draw(page, context);
    const bool is_whole = !ferror(page);
    const yk_status status = fclose(page) == 0 && is_whole
                                 ? yk_file_replace(path, &(yk_bytes){(uint8_t *)text, size}, 1, err)
                                 : yk_fail_no_memory(err, size);
    free(text);
    return status;
}
