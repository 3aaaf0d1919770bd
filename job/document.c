#include "job/document.h"

#include <iconv.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/memory.h"
#include "base/text.h"
#include "job/value.h"

enum { MAX_NAME = 128 };

typedef struct {
    yk_job *job;
    yaml_document_t *document;
    const char *folder; /* Of the file; NULL for an override. */
    int line;           /* Of the key in hand, or of the error. */
} reader;

static const char syntax_remedy[] =
    "write `key: value` with a space after the colon, line up the keys of a section, and quote a "
    "value that holds any of : # { } [ ] ,";

static yk_status fail_syntax(reader *r, const yaml_parser_t *parser, const char *text,
                             yk_error *err) {
    const char *problem = parser->problem != NULL ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR) {
        r->line = 1;
        for (size_t i = 0; i < parser->problem_offset; i++) r->line += text[i] == '\n';
        return yk_fail(err, YK_BAD_INPUT, "save the file as UTF-8 text", "%s", problem);
    }
    /* A bracket or quote left open is noticed late; the context says where it began. */
    r->line = (int)parser->problem_mark.line + 1;
    if (*parser->buffer.pointer == '\t')
        return yk_fail(err, YK_BAD_INPUT, "indent with spaces", "YAML does not allow a tab here");
    if (parser->context == NULL) return yk_fail(err, YK_BAD_INPUT, syntax_remedy, "%s", problem);
    return yk_fail(err, YK_BAD_INPUT, syntax_remedy, "%s, %s that starts on line %zu", problem,
                   parser->context, parser->context_mark.line + 1);
}

/* Reads the events once, so that the loader never meets deep nesting or a second document. */
static yk_status check_structure(reader *r, yaml_parser_t *parser, const char *text,
                                 yk_error *err) {
    int depth = 0, documents = 0;
    for (yaml_event_type_t type = YAML_NO_EVENT; type != YAML_STREAM_END_EVENT;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event)) return fail_syntax(r, parser, text, err);
        type = event.type;
        r->line = (int)event.start_mark.line + 1;
        const bool has_content = type == YAML_MAPPING_START_EVENT ||
                                 type == YAML_SEQUENCE_START_EVENT ||
                                 (type == YAML_SCALAR_EVENT && event.data.scalar.length > 0);
        yaml_event_delete(&event);
        documents += depth == 0 && has_content;
        depth += type == YAML_MAPPING_START_EVENT || type == YAML_SEQUENCE_START_EVENT;
        depth -= type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT;
        if (depth > YK_JOB_MAX_NESTING)
            return yk_fail(err, YK_BAD_INPUT, "no key is nested that deep; check the brackets",
                           "nested more than %d deep", YK_JOB_MAX_NESTING);
        if (documents > 1)
            return yk_fail(err, YK_BAD_INPUT, "remove the `---` above this line",
                           "a second YAML document starts here");
    }
    return YK_OK;
}

static yk_status load_document(reader *r, yaml_parser_t *parser, const char *text, yk_error *err) {
    return yaml_parser_load(parser, r->document) ? YK_OK : fail_syntax(r, parser, text, err);
}

typedef yk_status parser_use(reader *r, yaml_parser_t *parser, const char *text, yk_error *err);

static yk_status with_parser(reader *r, parser_use *use, const char *text, size_t size,
                             yk_error *err) {
    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser)) return yk_fail(err, YK_NO_MEMORY, "", "out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
    const yk_status status = use(r, &parser, text, err);
    yaml_parser_delete(&parser);
    return status;
}

static int *origin_of(reader *r, const yk_key *key) { return &r->job->origins[key - yk_keys]; }

static bool is_null(const char *word) {
    return word[0] == '\0' || strcmp(word, "~") == 0 || strcasecmp(word, "null") == 0;
}

/* A key, or a whole section, with no value goes back to its default. */
static yk_status apply_nothing(reader *r, const char *name, yk_error *err) {
    const yk_key *named = yk_key_find(name);
    if (named == NULL && !yk_key_is_section(name)) return yk_key_fail_unknown(name, err);
    for (const yk_key *key = yk_keys; key < yk_keys + yk_key_count; key++) {
        if (key != named && !yk_key_is_in(key, name)) continue;
        if (r->folder != NULL && *origin_of(r, key) != YK_ORIGIN_DEFAULT) continue;
        yk_value_reset(key, r->job);
        *origin_of(r, key) = YK_ORIGIN_DEFAULT;
    }
    return YK_OK;
}

static yk_status fail_not_a_value(const char *section, yk_error *err) {
    yk_error_set(err, "put keys under it:", "`%s` is a section, and cannot take a value", section);
    for (const yk_key *key = yk_keys; key < yk_keys + yk_key_count; key++)
        if (yk_key_is_in(key, section))
            YK_APPEND(err->remedy, " `%s`", key->name + strlen(section) + 1);
    return YK_BAD_INPUT;
}

static yk_status apply_value(reader *r, const char *name, const yk_value_text *text,
                             yk_error *err) {
    char its_name[MAX_NAME + 8] = ""; /* `optimizer: adam` is short for `optimizer.name: adam`. */
    YK_APPEND(its_name, "%s.name", name);
    const yk_key *key = yk_key_find(name);
    if (key == NULL) key = yk_key_find(its_name);
    if (key == NULL)
        return yk_key_is_section(name) ? fail_not_a_value(name, err)
                                       : yk_key_fail_unknown(name, err);
    if (r->folder != NULL && *origin_of(r, key) != YK_ORIGIN_DEFAULT)
        return yk_fail(err, YK_BAD_INPUT, "remove one of the two", "`%s` is also set on line %d",
                       key->name, *origin_of(r, key));
    *origin_of(r, key) = r->folder != NULL ? r->line : YK_ORIGIN_OVERRIDE;
    return yk_value_read(key, text, r->folder, r->job, err);
}

/* "none" is never a default that is something: it is zero, an empty list, or nothing at all. */
static yk_status apply_none(reader *r, const char *name, const char *word, yk_error *err) {
    const yk_key *key = yk_key_find(name);
    yk_value_text text = {.words = {word}, .count = 1};
    if (key == yk_key_find("output"))
        return apply_value(r, name, &text, err); /* A folder's name. */
    if (key == NULL || (key->fallback == NULL && key->kind != YK_KEY_REAL))
        return apply_nothing(r, name, err);
    if (key->kind == YK_KEY_INTEGERS) text = (yk_value_text){.is_list = true};
    else if (key->fallback == NULL || strcmp(key->fallback, "0") == 0) text.words[0] = "0";
    return apply_value(r, name, &text, err);
}

static yk_status apply_word(reader *r, const char *name, const char *word, bool quoted,
                            yk_error *err) {
    if (!quoted && is_null(word)) return apply_nothing(r, name, err);
    if (!quoted && strcasecmp(word, "none") == 0) return apply_none(r, name, word, err);
    return apply_value(r, name, &(yk_value_text){.words = {word}, .count = 1}, err);
}

/* The text of a node that is a single word, or NULL. */
static const char *word_of(const yaml_node_t *node) {
    if (node->type != YAML_SCALAR_NODE) return NULL;
    const char *word = (const char *)node->data.scalar.value;
    return strlen(word) == node->data.scalar.length ? word : NULL;
}

static yk_status apply_list(reader *r, const char *name, const yaml_node_t *list, yk_error *err) {
    yk_value_text text = {.is_list = true};
    for (const yaml_node_item_t *item = list->data.sequence.items.start;
         item < list->data.sequence.items.top; item++) {
        const char *word = word_of(yaml_document_get_node(r->document, *item));
        if (word == NULL && yk_key_find(name) == NULL) break; /* The key is the better error. */
        if (word == NULL || text.count == YK_JOB_MAX_LIST)
            return yk_fail(err, YK_BAD_INPUT, "write a list like this: [256, 128]",
                           "`%s` is not a list of up to %d plain values", name, YK_JOB_MAX_LIST);
        text.words[text.count++] = word;
    }
    return apply_value(r, name, &text, err);
}

static yk_status apply_node(reader *r, const char *name, const yaml_node_t *node, yk_error *err);

/* Only known sections are entered, so an alias that leads back to its own map cannot loop. */
static yk_status apply_map(reader *r, const char *section, const yaml_node_t *map, yk_error *err) {
    if (yk_key_find(section) != NULL)
        return yk_fail(err, YK_BAD_INPUT, "give it a value, and check the indentation below it",
                       "`%s` cannot have keys under it", section);
    if (section[0] != '\0' && !yk_key_is_section(section)) return yk_key_fail_unknown(section, err);
    for (const yaml_node_pair_t *pair = map->data.mapping.pairs.start;
         pair < map->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(r->document, pair->key);
        const char *word = word_of(key);
        r->line = (int)key->start_mark.line + 1;
        if (word == NULL || word[0] == '\0')
            return yk_fail(err, YK_BAD_INPUT, syntax_remedy, "a key is not a word");
        if (strpbrk(word, ":=") != NULL)
            return yk_fail(err, YK_BAD_INPUT, "write `key: value`, with a space after the colon",
                           "`%s` is not a key and a value", word);
        char name[MAX_NAME] = "";
        YK_APPEND(name, "%s%s%s", section, section[0] != '\0' ? "." : "", word);
        YK_TRY(apply_node(r, name, yaml_document_get_node(r->document, pair->value), err));
    }
    return YK_OK;
}

static yk_status apply_node(reader *r, const char *name, const yaml_node_t *node, yk_error *err) {
    if (node != NULL && node->type == YAML_MAPPING_NODE) return apply_map(r, name, node, err);
    if (node == NULL || name[0] == '\0') {
        r->line = node != NULL ? (int)node->start_mark.line + 1 : 1;
        return yk_fail(err, YK_BAD_INPUT, "start from examples/fashion-mnist.yaml",
                       "there are no `key: value` lines, so this is not a job file");
    }
    if (node->type == YAML_SEQUENCE_NODE) return apply_list(r, name, node, err);
    if (word_of(node) == NULL)
        return yk_fail(err, YK_BAD_INPUT, "remove it", "`%s` holds a null character", name);
    return apply_word(r, name, word_of(node), node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE,
                      err);
}

static yk_status apply_text(reader *r, const char *name, const char *text, size_t size,
                            yk_error *err) {
    yaml_document_t document;
    YK_TRY(with_parser(r, check_structure, text, size, err));
    r->document = &document;
    yk_status status = with_parser(r, load_document, text, size, err);
    if (status == YK_OK) {
        status = apply_node(r, name, yaml_document_get_root_node(&document), err);
        yaml_document_delete(&document);
    }
    r->document = NULL;
    return status;
}

static bool convert(const char *encoding, const char *text, size_t size, char *utf8,
                    size_t *utf8_size) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) return false;
    size_t room = *utf8_size;
    const bool converted = iconv(converter, (char **)&text, &size, &utf8, &room) != (size_t)-1;
    iconv_close(converter);
    if (converted) *utf8_size -= room;
    return converted;
}

/* libyaml reads UTF-8, and UTF-16 with its mark. Text that is neither is most likely from a Windows
 * editor, with an accent or a dash in a comment. */
static yk_status apply_in_any_encoding(reader *r, const char *text, size_t size, yk_error *err) {
    char *utf8 = NULL;
    size_t utf8_size = 3 * size;
    YK_TRY(YK_NEW(utf8, utf8_size, err));
    const bool is_utf16 =
        size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0);
    const bool converted = !is_utf16 && (convert("UTF-8", text, size, utf8, &utf8_size) ||
                                         convert("CP1252", text, size, utf8, &utf8_size));
    const yk_status status =
        apply_text(r, "", converted ? utf8 : text, converted ? utf8_size : size, err);
    if (status != YK_OK && converted && memmem(utf8, utf8_size, "\xc2\xa0", 2) != NULL)
        YK_APPEND(err->remedy, "; the file has no-break spaces, as pasted from a web page, which "
                               "YAML does not take for spaces");
    yk_free(utf8);
    return status;
}

yk_status yk_document_apply(const char *text, size_t size, const char *path, yk_job *job,
                            yk_error *err) {
    if (size > YK_JOB_MAX_BYTES)
        return yk_fail(err, YK_BAD_INPUT, "name the job's YAML file here, and the data inside it",
                       "%s is over the limit of %s for a job file", path,
                       yk_size_phrase(YK_JOB_MAX_BYTES).text);
    char folder[YK_MAX_PATH];
    YK_TRY(yk_path_resolve(NULL, path, folder, err));
    *strrchr(folder, '/') = '\0';
    reader r = {.job = job, .folder = folder};
    const yk_status status = apply_in_any_encoding(&r, text, size, err);
    return yk_error_wrap(err, status, "%s:%d", path, r.line);
}

yk_status yk_document_override(const char *override, yk_job *job, yk_error *err) {
    const size_t length = strcspn(override, "=");
    if (length == 0 || override[length] == '\0' || strlen(override) > YK_JOB_MAX_BYTES)
        return yk_fail(err, YK_BAD_INPUT, "write it like this: optimizer.lr=0.01",
                       "\"%.100s\" is not KEY=VALUE", override);
    char name[MAX_NAME] = "";
    YK_APPEND(name, "%.*s", (int)length, override);
    const char *value = override + length + 1;
    const yk_key *key = yk_key_find(name);
    const bool is_path = key != NULL && key->kind == YK_KEY_PATH;
    /* An empty value is taken at its word and refused: it is most often an unset shell variable. */
    reader r = {.job = job};
    const yk_status status = !is_path && (value[0] == '[' || value[0] == '{')
                                 ? apply_text(&r, name, value, strlen(value), err)
                                 : apply_word(&r, name, value, value[0] == '\0', err);
    return yk_error_wrap(err, status, "in the argument %.200s", override);
}
