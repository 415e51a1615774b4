#include "store/label_keys.h"

bool label_next(struct bytes *rest, struct label *label) {
    if (!rest->size)
        return false;
    struct bytes strings[2];
    size_t size = *rest->data == TAG_NUMBER_LABEL
                      ? entry_strings(rest->data, sizeof(int64_t), strings, 1)
                      : entry_strings(rest->data, 0, strings, 2);
    *label = (struct label){{rest->data, size}, strings[0]};
    *rest = (struct bytes){rest->data + size, rest->size - size};
    return true;
}

bool label_is_id(struct bytes key) {
    return bytes_equal(key, LITERAL("trace_id")) || bytes_equal(key, LITERAL("span_id"));
}

bool label_names_request(struct bytes key) {
    return bytes_equal(key, LITERAL("endpoint")) || bytes_equal(key, LITERAL("task"));
}
