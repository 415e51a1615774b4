#include "store/requests.h"

#include "store/label_sets.h"

enum {
    MAX_REQUESTS = 200000
};

/* How long a request is kept after the last news of it. */
#define KEPT_ENDED (2500 * MILLISECOND) /* its last wait is reported up to a second later */
#define KEPT_SLOW (60 * SECOND)         /* until the exporter has come for its profile */
#define KEPT_OPEN (3600 * SECOND)       /* the post of its end may have found the ring full */

static struct table requests = {.value_size = sizeof(struct request)};
static struct sp_buffer set;

static struct request *find(uint64_t number) {
    uint32_t id = table_find(&requests, &number, sizeof number);
    return id ? table_value(&requests, id) : NULL;
}

const struct request *requests_find(uint64_t number) {
    return find(number);
}

static struct request *hear_of(uint64_t number, int64_t now) {
    uint32_t id =
        requests.count < MAX_REQUESTS ? table_intern(&requests, &number, sizeof number) : 0;
    struct request *request = id ? table_value(&requests, id) : find(number);
    if (request) {
        request->first_ns = request->first_ns ? request->first_ns : now;
        request->last_ns = now;
    }
    return request;
}

void requests_note(uint64_t number, int64_t now) {
    hear_of(number, now);
}

void requests_post(enum sp_post kind, uint64_t number, struct bytes labels, int64_t now) {
    struct request *request = hear_of(number, now);
    if (!request || request->ended)
        return;
    label_put_marshalled(&set, labels);
    request->labels = label_sets_intern(&set);
    request->ended = kind != SP_REQUEST_ROUTED;
    request->slow = kind == SP_SLOW_REQUEST_ENDED;
}

bool requests_label(struct row *row) {
    const struct request *request = row->request ? find(row->request) : NULL;
    if (!request)
        return true;
    if (!request->labels)
        return false;
    label_put_set(&set, request->labels);
    label_put_set(&set, row->labels);
    uint32_t both = label_sets_intern(&set);
    row->labels = both ? both : row->labels;
    row->request = 0;
    return true;
}

bool requests_overdue(int64_t now, int64_t patience_ns) {
    bool any = false;
    FOR_EACH_ID (id, &requests) {
        struct request *request = table_value(&requests, id);
        if (!request->labels && now - request->first_ns > patience_ns &&
            request->last_ns > request->asked_ns) {
            request->asked_ns = now;
            any = true;
        }
    }
    return any;
}

void requests_list_unlabelled(struct sp_buffer *numbers) {
    FOR_EACH_ID (id, &requests)
        if (!((struct request *)table_value(&requests, id))->labels)
            buffer_put(numbers, table_key(&requests, id).data, sizeof(uint64_t));
}

void requests_expire(int64_t now) {
    FOR_EACH_ID (id, &requests) {
        const struct request *request = table_value(&requests, id);
        if (now - request->last_ns > (request->slow    ? KEPT_SLOW
                                      : request->ended ? KEPT_ENDED
                                                       : KEPT_OPEN))
            table_remove(&requests, id);
    }
}

void requests_mark(void) {
    FOR_EACH_ID (id, &requests) {
        const struct request *request = table_value(&requests, id);
        if (request->labels)
            table_mark(&label_table, request->labels);
    }
}

void requests_clear(void) {
    table_clear(&requests);
}
