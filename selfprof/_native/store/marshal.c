#include "store/marshal.h"

#include <string.h>

enum {
    DIGIT_BITS = 15,
    MAX_DIGITS = 5,
};

static const char *take(struct bytes *rest, size_t size) {
    if (size > rest->size)
        return NULL;
    *rest = (struct bytes){rest->data + size, rest->size - size};
    return rest->data - size;
}

/* The sign of `length` is that of the number, whose digits come lowest first. */
static bool take_long(struct bytes *rest, int64_t length, struct item *item) {
    size_t count = (size_t)(length < 0 ? -length : length);
    uint16_t digits[MAX_DIGITS];
    const char *data = count <= MAX_DIGITS ? take(rest, count * sizeof *digits) : NULL;
    if (!data)
        return false;
    memcpy(digits, data, count * sizeof *digits);
    uint64_t magnitude = 0;
    while (count--)
        magnitude = magnitude << DIGIT_BITS | digits[count];
    *item = (struct item){true, (int64_t)(length < 0 ? -magnitude : magnitude), {"", 0}};
    return true;
}

bool marshal_next(struct bytes *rest, struct item *item) {
    for (const char *type, *data; (type = take(rest, 1));) {
        if (*type == '{' || *type == '0' || *type == 'N') /* a dict's start and end, and None */
            continue;
        int32_t word;
        if (!(data = take(rest, sizeof word)))
            return false;
        memcpy(&word, data, sizeof word);
        switch (*type) {
        case '(':
            continue;
        case 'i':
            *item = (struct item){true, word, {"", 0}};
            return true;
        case 'l':
            return take_long(rest, word, item);
        case 'u':
        case 's':
            *item = (struct item){false, 0, {take(rest, (uint32_t)word), (uint32_t)word}};
            return item->text.data != NULL;
        default:
            return false;
        }
    }
    return false;
}
