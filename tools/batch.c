#include "batch.h"

#include "integers.h"
#include "random_numbers.h"

#include <math.h>
#include <stdlib.h>

bool batch_packs_keys(const batch *self) { return self->lengths.parts || self->lengths.shortest; }
bool batch_is_even(const batch *self) { return !self->lengths.given && !batch_packs_keys(self); }

bool batch_packs_queries(const batch *self)
{
    return self->lengths.parts || (self->lengths.shortest && self->queries == self->keys);
}

static const batch_part *part_of(const batch_part *part, int64_t index)
{
    for (; index >= part->count; part++)
        index -= part->count;
    return part;
}

static int64_t draw_keys(const batch *self, uint64_t *random_state)
{
    const int64_t fewest = larger(self->lengths.shortest, batch_packs_queries(self) ? 1 : self->queries);
    const double shortest = (double)smaller(fewest, self->keys);
    return llround(shortest * pow((double)self->keys / shortest, next_uniform(random_state)));
}

static sequence with_lengths(const batch *self, sequence s)
{
    const batch_lengths *lengths = &self->lengths;
    if (s.index >= self->count)
        return s;
    s.queries = self->queries;
    s.keys = lengths->given ? lengths->given[s.index] : self->keys;
    if (lengths->parts) {
        const batch_part *part = part_of(lengths->parts, s.index);
        s.queries = smaller(s.queries, part->queries);
        s.keys = smaller(s.keys, part->keys);
    } else if (lengths->shortest) {
        s.keys = draw_keys(self, &s.random_state);
        s.queries = batch_packs_queries(self) ? s.keys : s.queries;
    }
    return s;
}

sequence batch_first(const batch *self) { return with_lengths(self, (sequence){.random_state = self->lengths.seed}); }

sequence batch_next(const batch *self, sequence previous)
{
    return with_lengths(self, (sequence){.index = previous.index + 1,
                                         .earlier_queries = previous.earlier_queries + previous.queries,
                                         .earlier_keys = previous.earlier_keys + previous.keys,
                                         .random_state = previous.random_state});
}

static void pack(far_tensor *described, int64_t tokens)
{
    described->shape[FAR_BATCH] = 1;
    described->shape[FAR_TOKENS] = tokens;
}

void batch_pack(const batch *self, far_attention *described)
{
    if (!batch_packs_keys(self))
        return;
    int64_t queries = 0, keys = 0;
    FOR_EACH_SEQUENCE(s, self)
    {
        queries += s.queries;
        keys += s.keys;
    }
    pack(&described->k, keys);
    pack(&described->v, keys);
    if (batch_packs_queries(self))
        pack(&described->q, queries);
}

static far_tensor rows_of(far_tensor tensor, int64_t item, int64_t first, int64_t count)
{
    if (tensor.type == FAR_NO_TYPE)
        return tensor;
    return far_tensor_slice(far_tensor_slice(tensor, FAR_BATCH, item, 1), FAR_TOKENS, first, count);
}

far_tensor batch_queries_of(const batch *self, const sequence *s, far_tensor tensor)
{
    return batch_packs_queries(self) ? rows_of(tensor, 0, s->earlier_queries, s->queries)
                                     : rows_of(tensor, s->index, 0, s->queries);
}

far_tensor batch_keys_of(const batch *self, const sequence *s, far_tensor tensor)
{
    return batch_packs_keys(self) ? rows_of(tensor, 0, s->earlier_keys, s->keys)
                                  : rows_of(tensor, s->index, 0, s->keys);
}

static far_tensor describe_list(int64_t entries) { return (far_tensor){.type = FAR_I32, .shape = {entries, 1, 1, 1}}; }

far_sequences batch_describe_lists(const batch *self, bool paged)
{
    far_sequences lists = {.max_queries = self->queries, .max_keys = self->keys};
    if (batch_packs_queries(self))
        lists.q_starts = describe_list(self->count + 1);
    if (paged || self->lengths.given)
        lists.k_lengths = describe_list(self->count);
    else if (batch_packs_keys(self))
        lists.k_starts = describe_list(self->count + 1);
    return lists;
}

/* `entries` has room for one more than there are sequences. */
static outcome upload_list(const batch *self, far_context *context, const far_tensor *list, int32_t *entries,
                           int64_t (*entry_of)(const sequence *))
{
    if (list->type == FAR_NO_TYPE)
        return DONE;
    for (sequence s = batch_first(self); s.index <= self->count; s = batch_next(self, s))
        entries[s.index] = (int32_t)entry_of(&s);
    return from_library(far_tensor_upload(context, list, FAR_I32, entries));
}

static int64_t first_query(const sequence *s) { return s->earlier_queries; }
static int64_t first_key(const sequence *s) { return s->earlier_keys; }
static int64_t key_count(const sequence *s) { return s->keys; }

static outcome upload_lists(const batch *self, far_context *context, const far_sequences *lists, int32_t *entries)
{
    TRY(upload_list(self, context, &lists->q_starts, entries, first_query));
    TRY(upload_list(self, context, &lists->k_starts, entries, first_key));
    return upload_list(self, context, &lists->k_lengths, entries, key_count);
}

outcome batch_upload_lists(const batch *self, far_context *context, const far_sequences *lists)
{
    int32_t *entries = allocate(self->count + 1, sizeof *entries);
    const outcome result = entries ? upload_lists(self, context, lists, entries) : FAILED;
    free(entries);
    return result;
}
