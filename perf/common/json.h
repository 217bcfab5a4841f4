/* Short ways to build and read json-c objects, which carry both the control messages and the results. */
#pragma once

#include <json-c/json.h>
#include <stdbool.h>
#include <stdint.h>

static inline void json_release(json_object *const *object)
{
    json_object_put(*object);
}

/* Marks a variable whose object is released at the end of its block. */
#define JSON_OWNED __attribute__((cleanup(json_release)))

/* With a NULL key, these append to an array. Those that add a container return it. */
json_object *json_add(json_object *parent, const char *key, json_object *value);
json_object *json_add_object(json_object *parent, const char *key);
json_object *json_add_array(json_object *parent, const char *key);
/* NULL gives null, and a byte that is not UTF-8 gives ?. */
void json_add_text(json_object *parent, const char *key, const char *text);
void json_add_count(json_object *parent, const char *key, uint64_t count);
void json_add_real(json_object *parent, const char *key, double real);
void json_add_flag(json_object *parent, const char *key, bool flag);
/* Appends a new reference to `value` to the array under `key`, which is made if it is missing. */
void json_group(json_object *groups, const char *key, json_object *value);

/*
 * Readers take a path such as "host/name". What is missing or of another type reads as NULL, "", 0 or
 * false, so that input from a peer or a file can be wrong but never unsafe.
 */
json_object *json_at(json_object *root, const char *path);
const char *json_text(json_object *root, const char *path);
uint64_t json_count(json_object *root, const char *path);
double json_real(json_object *root, const char *path);
bool json_flag(json_object *root, const char *path);

bool json_is_number(json_object *value);
/* JSON has one kind of number, so 8.0 and 8e0 are counts too. */
bool json_is_count(json_object *value);
size_t json_length(json_object *array);
json_object *json_item(json_object *array, size_t index);
double json_real_item(json_object *array, size_t index);

/* Loops over an array, up to any null. For an `item` named run, it declares `run` and `run_index`. */
#define json_for_each(item, array)                                               \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0) \
        for (json_object * (item); ((item) = json_item(array, item##_index)); item##_index++)

/* Parses exactly one value in UTF-8. Returns NULL, with the reason set, for anything else. */
json_object *json_parse(const char *text, size_t length);
bool json_is_utf8(const char *text);
/* One line of text, which the object owns. */
const char *json_line(json_object *object);
