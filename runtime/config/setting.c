/* Reads and writes an option's field, whatever its width and its way of holding zero. */
#include "runtime/config/setting.h"

#include <string.h>

size_t setting_bytes(const struct setting *setting)
{
    if (setting->kind == SETTING_TEXT)
        return sizeof(const char *);
    return setting->kind == SETTING_DURATION ? sizeof(int64_t) : sizeof(uint32_t);
}

static int64_t load(const struct setting *setting, const void *field)
{
    int64_t wide;
    uint32_t narrow;

    if (setting->kind == SETTING_DURATION) {
        memcpy(&wide, field, sizeof wide);
        return wide;
    }
    memcpy(&narrow, field, sizeof narrow);
    return setting->kind == SETTING_SWITCH ? narrow & setting->bit : narrow;
}

static void store(const struct setting *setting, void *field, int64_t wide)
{
    uint32_t narrow = (uint32_t)wide;

    if (setting->kind == SETTING_DURATION) {
        memcpy(field, &wide, sizeof wide);
        return;
    }
    if (setting->kind == SETTING_SWITCH) {
        uint32_t flags;

        memcpy(&flags, field, sizeof flags);
        narrow |= flags & ~setting->bit;
    }
    memcpy(field, &narrow, sizeof narrow);
}

bool setting_is_given(const struct setting *setting, const void *field)
{
    return setting->kind == SETTING_TEXT ? setting_text(field) != NULL : load(setting, field) != 0;
}

bool setting_is_automatic(const struct setting *setting, const void *field)
{
    return setting->fallback == AUTOMATIC && !setting_is_given(setting, field);
}

void setting_clear(const struct setting *setting, void *field)
{
    if (setting->kind == SETTING_TEXT)
        setting_put_text(field, NULL);
    else
        store(setting, field, 0);
}

int64_t setting_number(const struct setting *setting, const void *field)
{
    const int64_t stored = load(setting, field);

    if (stored == 0)
        return setting->fallback;
    if (setting->kind == SETTING_SWITCH)
        return !setting->fallback;
    return stored == setting->zero ? 0 : stored;
}

void setting_put_number(const struct setting *setting, void *field, int64_t number)
{
    if (setting->kind == SETTING_SWITCH)
        number = number == setting->fallback ? 0 : setting->bit;
    else if (number == 0)
        number = setting->zero;
    store(setting, field, number);
}

bool setting_allows(const struct setting *setting, int64_t number)
{
    return number >= setting->minimum && number <= setting->maximum &&
           (setting->kind != SETTING_POWER_OF_TWO || (number & (number - 1)) == 0);
}

const char *setting_text(const void *field)
{
    return *(const char *const *)field;
}

void setting_put_text(void *field, const char *text)
{
    *(const char **)field = text;
}
