#include "storage.h"

#include "random_numbers.h"

#include <farattn/kv.h>
#include <stdlib.h>
#include <string.h>

double stored_bytes(const far_tensor *tensor)
{
    double bytes = (double)far_type_bytes(tensor->type, QUANTISED_BLOCK) / QUANTISED_BLOCK;
    for (int axis = 0; axis < FAR_AXES; axis++)
        bytes *= (double)tensor->shape[axis];
    return bytes;
}

double pair_bytes(const kv_pair *pair) { return stored_bytes(&pair->k) + stored_bytes(&pair->v); }

static bool is_token_major(const kv_format *format) { return format->layout <= TOKEN_MAJOR; }
static int64_t pages_for(const kv_format *format, int64_t keys)
{
    return (keys + format->page_size - 1) / format->page_size;
}

static far_tensor describe_converted(const kv_format *format, far_tensor given)
{
    if (given.type != FAR_NO_TYPE && format->type != FAR_NO_TYPE)
        given.type = format->type;
    return given;
}

static far_tensor describe_pool(const kv_format *format, int64_t pages, far_tensor given)
{
    const int64_t heads = given.shape[FAR_HEADS], tokens = format->page_size, dim = given.shape[FAR_DIM];
    const far_type type = describe_converted(format, given).type;
    return is_token_major(format) ? (far_tensor){.type = type, .shape = {pages, tokens, heads, dim}}
                                  : (far_tensor){.type = type, .shape = {pages, heads, tokens, dim}};
}

static void describe_pages(storage *self, const batch *sequences)
{
    const kv_format *format = &self->format;
    const int64_t *k = self->given.k.shape;
    int64_t pages = 0;
    FOR_EACH_SEQUENCE(s, sequences)
    pages += pages_for(format, s.keys);
    self->pages = (kv_pair){describe_pool(format, pages, self->given.k), describe_pool(format, pages, self->given.v)};
    self->slots = (far_tensor){.type = FAR_I32, .shape = {k[FAR_BATCH], 1, k[FAR_TOKENS], 1}};
    self->page_table =
        (far_tensor){.type = FAR_I32, .shape = {sequences->count, 1, pages_for(format, sequences->keys), 1}};
}

storage storage_describe(const kv_format *format, const batch *sequences, const far_attention *a)
{
    storage self = {*format, a->v.shape[FAR_DIM], {a->k, format->v_in_k ? (far_tensor){0} : a->v}};
    if (format->type != FAR_NO_TYPE)
        self.converted = (kv_pair){describe_converted(format, self.given.k), describe_converted(format, self.given.v)};
    if (format->page_size)
        describe_pages(&self, sequences);
    return self;
}

static kv_pair with_values(const storage *self, kv_pair pair)
{
    if (self->format.v_in_k)
        pair.v = far_tensor_slice(pair.k, FAR_DIM, 0, self->v_dim);
    return pair;
}

static kv_pair without_pages(const storage *self)
{
    return self->format.type != FAR_NO_TYPE ? self->converted : self->given;
}

kv_pair storage_plain(const storage *self) { return with_values(self, without_pages(self)); }
kv_pair storage_read_by_calls(const storage *self)
{
    return self->format.page_size ? self->pages : without_pages(self);
}

static far_tensor swap_heads_and_tokens(far_tensor tensor)
{
    far_tensor swapped = tensor;
    swapped.shape[FAR_HEADS] = tensor.shape[FAR_TOKENS];
    swapped.shape[FAR_TOKENS] = tensor.shape[FAR_HEADS];
    swapped.strides[FAR_HEADS] = tensor.strides[FAR_TOKENS];
    swapped.strides[FAR_TOKENS] = tensor.strides[FAR_HEADS];
    return swapped;
}

static kv_pair pools_of(const storage *self)
{
    const kv_pair *pages = &self->pages;
    return is_token_major(&self->format) ? (kv_pair){swap_heads_and_tokens(pages->k), swap_heads_and_tokens(pages->v)}
                                         : *pages;
}

kv_pair storage_paged(const storage *self) { return with_values(self, pools_of(self)); }

outcome storage_write_pages(const storage *self, far_context *context, const far_call *call)
{
    const kv_pair pools = pools_of(self);
    const far_kv_write write = {self->given.k, self->given.v, pools.k,
                                pools.v,       self->slots,   .vllm_layout = self->format.layout == VLLM_PAGES};
    return from_library(far_write_kv(context, &write, call));
}

typedef struct page_lists {
    int32_t *order, *table, *slots;
} page_lists;

static void shuffle_pages(int32_t *order, int64_t pages, uint64_t random_state)
{
    for (int32_t page = 0; page < pages; page++) {
        const int64_t place = (int64_t)(next_uniform(&random_state) * (page + 1));
        order[page] = order[place];
        order[place] = page;
    }
}

static outcome deal_pages(const storage *self, const batch *sequences, far_context *context, const page_lists *lists)
{
    const int64_t size = self->format.page_size;
    shuffle_pages(lists->order, self->pages.k.shape[FAR_BATCH], sequences->lengths.seed);
    memset(lists->table, -1, (size_t)stored_bytes(&self->page_table));
    memset(lists->slots, -1, (size_t)stored_bytes(&self->slots));

    const int32_t *next_page = lists->order;
    FOR_EACH_SEQUENCE(s, sequences)
    {
        int32_t *table = lists->table + s.index * self->page_table.shape[FAR_TOKENS];
        int32_t *slots = lists->slots + (batch_packs_keys(sequences) ? s.earlier_keys : s.index * sequences->keys);
        for (int64_t page = 0; page < pages_for(&self->format, s.keys); page++)
            table[page] = *next_page++;
        for (int64_t key = 0; key < s.keys; key++)
            slots[key] = (int32_t)(table[key / size] * size + key % size);
    }
    TRY(from_library(far_tensor_upload(context, &self->page_table, FAR_I32, lists->table)));
    return from_library(far_tensor_upload(context, &self->slots, FAR_I32, lists->slots));
}

static outcome upload_page_lists(const storage *self, const batch *sequences, far_context *context)
{
    const int64_t pages = self->pages.k.shape[FAR_BATCH];
    if (pages > INT32_MAX / self->format.page_size)
        return REFUSE("the pages hold more than the %d tokens that slots can number", INT32_MAX);
    const page_lists lists = {allocate(pages, sizeof(int32_t)),
                              allocate(far_tensor_elements(&self->page_table), sizeof(int32_t)),
                              allocate(far_tensor_elements(&self->slots), sizeof(int32_t))};
    const outcome result =
        lists.order && lists.table && lists.slots ? deal_pages(self, sequences, context, &lists) : FAILED;
    free(lists.order);
    free(lists.table);
    free(lists.slots);
    return result;
}

outcome storage_fill(const storage *self, const batch *sequences, const runner *on)
{
    const far_kv_write conversion = {self->given.k, self->given.v, self->converted.k, self->converted.v};
    if (self->format.type != FAR_NO_TYPE)
        TRY(from_library(far_write_kv(on->context, &conversion, NULL)));
    if (!self->format.page_size)
        return DONE;
    TRY(upload_page_lists(self, sequences, on->context));
    TRY(runner_overwrite(on, self->pages.k.buffer, (size_t)stored_bytes(&self->pages.k)));
    TRY(runner_overwrite(on, self->pages.v.buffer, (size_t)stored_bytes(&self->pages.v)));
    return storage_write_pages(self, on->context, NULL);
}
