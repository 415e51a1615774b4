#include "store/by_request.h"

#include "store/requests.h"

enum {
    MAX_UNDER_WAY = 500
};

static const char crowded[] = "samples may be missing: over 500 requests were under way";

static bool may_be_slow(uint64_t number) {
    const struct request *request = requests_find(number);
    return request && (!request->ended || request->slow);
}

void by_request_add(struct by_request *all, const struct totals *empty, const struct row *row) {
    if (!may_be_slow(row->request))
        return;
    all->totals.value_size = sizeof(struct totals);
    uint32_t id = table_find(&all->totals, &row->request, sizeof row->request);
    if (!id && (all->totals.count < MAX_UNDER_WAY || requests_find(row->request)->slow) &&
        (id = table_intern(&all->totals, &row->request, sizeof row->request)))
        *(struct totals *)table_value(&all->totals, id) = *empty;
    if (id)
        totals_add(table_value(&all->totals, id), row);
    else
        all->crowded_ns = requests_find(row->request)->last_ns;
}

static void drop(struct by_request *all, uint32_t id) {
    totals_clear(table_value(&all->totals, id));
    table_remove(&all->totals, id);
}

void by_request_expire(struct by_request *all) {
    FOR_EACH_ID (id, &all->totals)
        if (!may_be_slow(*(const uint64_t *)table_key(&all->totals, id).data))
            drop(all, id);
}

const char *by_request_take(struct by_request *all, uint64_t number, bool forgets,
                            struct sp_buffer *rows) {
    const struct request *request = requests_find(number);
    const char *notice = request && all->crowded_ns >= request->first_ns ? crowded : NULL;
    uint32_t id = table_find(&all->totals, &number, sizeof number);
    if (!id)
        return notice;
    const struct totals *totals = table_value(&all->totals, id);
    totals_list(totals, rows);
    for (size_t i = 0; i < COUNT(struct row, rows); i++) {
        ITEMS(struct row, rows)[i].request = number;
        requests_label(&ITEMS(struct row, rows)[i]);
    }
    notice = !notice && totals->thinned ? THINNED_NOTICE : notice;
    if (forgets)
        drop(all, id);
    return notice;
}

void by_request_mark(struct by_request *all) {
    FOR_EACH_ID (id, &all->totals)
        totals_mark(table_value(&all->totals, id));
}

void by_request_clear(struct by_request *all) {
    FOR_EACH_ID (id, &all->totals)
        drop(all, id);
    table_clear(&all->totals);
}
