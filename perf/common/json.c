/* Builds and reads json-c objects, on whichever thread owns them. */
#include "perf/common/json.h"

#include "perf/common/text.h"
#include "runtime/text/text.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

json_object *json_add(json_object *parent, const char *key, json_object *value)
{
    if (key)
        json_object_object_add(parent, key, value);
    else
        json_object_array_add(parent, value);
    return value;
}

json_object *json_add_object(json_object *parent, const char *key)
{
    return json_add(parent, key, json_object_new_object());
}

json_object *json_add_array(json_object *parent, const char *key)
{
    return json_add(parent, key, json_object_new_array());
}

/* Has ? for each byte that is not UTF-8. The caller frees the copy. */
static char *utf8_copy(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = memcpy(allocate(size, 1), text, size);

    text_make_utf8(copy);
    return copy;
}

void json_add_text(json_object *parent, const char *key, const char *text)
{
    char *copy = text ? utf8_copy(text) : NULL;

    json_add(parent, key, copy ? json_object_new_string(copy) : NULL);
    free(copy);
}

void json_add_count(json_object *parent, const char *key, uint64_t count)
{
    json_add(parent, key, json_object_new_uint64(count));
}

void json_add_real(json_object *parent, const char *key, double real)
{
    json_add(parent, key,
             isfinite(real) ? json_object_new_double_s(real, text_of("%.10g", real).text) : NULL);
}

void json_add_flag(json_object *parent, const char *key, bool flag)
{
    json_add(parent, key, json_object_new_boolean(flag));
}

void json_group(json_object *groups, const char *key, json_object *value)
{
    json_object *group = json_object_object_get(groups, key);

    json_add(group ? group : json_add_array(groups, key), NULL, json_object_get(value));
}

json_object *json_at(json_object *root, const char *path)
{
    while (root && *path) {
        const size_t length = strcspn(path, "/");

        if (!json_object_object_get_ex(root, text_of("%.*s", (int)length, path).text, &root))
            return NULL;
        path += length + (path[length] == '/');
    }
    return root;
}

const char *json_text(json_object *root, const char *path)
{
    json_object *value = json_at(root, path);

    return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : "";
}

uint64_t json_count(json_object *root, const char *path)
{
    json_object *value = json_at(root, path);

    return json_is_count(value) ? json_object_get_uint64(value) : 0;
}

bool json_is_count(json_object *value)
{
    const double real = json_real(value, "");

    return json_object_is_type(value, json_type_int)
               ? real >= 0
               : json_is_number(value) && real >= 0 && real < 0x1p64 && real == floor(real);
}

bool json_is_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           (json_object_is_type(value, json_type_double) && isfinite(json_object_get_double(value)));
}

double json_real(json_object *root, const char *path)
{
    json_object *value = json_at(root, path);

    return json_is_number(value) ? json_object_get_double(value) : 0;
}

bool json_flag(json_object *root, const char *path)
{
    json_object *value = json_at(root, path);

    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

size_t json_length(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

json_object *json_item(json_object *array, size_t index)
{
    return index < json_length(array) ? json_object_array_get_idx(array, index) : NULL;
}

double json_real_item(json_object *array, size_t index)
{
    return json_real(json_item(array, index), "");
}

json_object *json_parse(const char *text, size_t length)
{
    json_tokener *tokener = json_tokener_new();

    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT | JSON_TOKENER_VALIDATE_UTF8);
    json_object *value = json_tokener_parse_ex(tokener, text, length < INT_MAX ? (int)length : INT_MAX);
    const enum json_tokener_error error = json_tokener_get_error(tokener);

    if (error == json_tokener_continue)
        set_reason("the JSON ends too soon");
    else if (!value)
        set_reason("bad JSON near byte %zu: %s", json_tokener_get_parse_end(tokener),
                   error == json_tokener_success ? "null" : json_tokener_error_desc(error));
    json_tokener_free(tokener);
    return value;
}

bool json_is_utf8(const char *text)
{
    char *copy = utf8_copy(text ? text : "");
    const bool valid = !text || strcmp(copy, text) == 0;

    free(copy);
    return valid;
}

const char *json_line(json_object *object)
{
    return json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}
