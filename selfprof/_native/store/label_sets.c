#include "store/label_sets.h"

#include "store/label_keys.h"
#include "store/marshal.h"

enum {
    MAX_KEYS = 64,
    MAX_VALUES = 1000, /* of one key */
};

struct table label_table;

void label_put(struct sp_buffer *set, enum tag tag, struct bytes key, struct bytes value) {
    entry_put(set, tag, NULL, 0, (struct bytes[]){key, value}, 2);
}

void label_put_marshalled(struct sp_buffer *set, struct bytes dicts) {
    for (struct item key, value; marshal_next(&dicts, &key) && marshal_next(&dicts, &value);) {
        if (value.is_number)
            entry_put(set, TAG_NUMBER_LABEL, &value.number, sizeof value.number, &key.text, 1);
        else
            label_put(set, TAG_TEXT_LABEL, key.text, value.text);
    }
}

void label_put_set(struct sp_buffer *set, uint32_t id) {
    struct bytes entries = table_key(&label_table, id);
    buffer_put(set, entries.data, entries.size);
}

uint32_t label_sets_intern(struct sp_buffer *set) {
    uint32_t id = set->failed ? 0 : table_intern(&label_table, set->data, set->size);
    buffer_empty(set);
    return id;
}

static void put_capped(struct label_cap *cap, struct sp_buffer *set, struct bytes entry,
                       struct bytes key) {
    cap->keys.value_size = sizeof(uint64_t);
    uint32_t key_id = cap->keys.count < MAX_KEYS ? table_intern(&cap->keys, key.data, key.size)
                                                 : table_find(&cap->keys, key.data, key.size);
    if (!key_id) { /* the symbolizer turns this label into a notice */
        label_put(set, TAG_TEXT_LABEL, OTHER_LABEL, OTHER_LABEL);
        return;
    }
    uint64_t *values = table_value(&cap->keys, key_id);
    bool admitted = table_find(&cap->labels, entry.data, entry.size);
    if (!admitted && *values < MAX_VALUES) {
        admitted = table_intern(&cap->labels, entry.data, entry.size);
        *values += admitted;
    }
    if (admitted)
        buffer_put(set, entry.data, entry.size);
    else
        label_put(set, entry.data[0] == TAG_WAIT_LABEL ? TAG_WAIT_LABEL : TAG_TEXT_LABEL, key,
                  OTHER_LABEL);
}

uint32_t label_cap_apply(struct label_cap *cap, uint32_t id) {
    static struct sp_buffer set;
    uint32_t *known = buffer_slot(&cap->capped, id);
    if (known && *known)
        return *known;
    struct bytes rest = table_key(&label_table, id);
    for (struct label label; label_next(&rest, &label);) {
        if (label_is_id(label.key))
            buffer_put(&set, label.entry.data, label.entry.size);
        else
            put_capped(cap, &set, label.entry, label.key);
    }
    uint32_t capped = label_sets_intern(&set);
    if (known)
        *known = capped;
    return capped ? capped : id;
}

void label_cap_forget_ids(struct label_cap *cap) {
    buffer_empty(&cap->capped);
}

void label_cap_clear(struct label_cap *cap) {
    table_clear(&cap->keys);
    table_clear(&cap->labels);
    buffer_free(&cap->capped);
}
