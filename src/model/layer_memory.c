#include "model/layer_memory.h"

#include "model/gemm.h"
#include "model/kv_rows.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <stdlib.h>

/* An eighth to spare keeps a need that creeps up from allocating at every step. */
enum { SPARE_SHARE = 8 };

/* A context has no place for the data of other libraries, so its layers meet here. */
static far_layer_memory *memories;
static pthread_mutex_t memories_lock = PTHREAD_MUTEX_INITIALIZER;

static far_layer_memory **link_to(const far_context *context)
{
    far_layer_memory **link = &memories;
    while (*link && (*link)->context != context)
        link = &(*link)->next;
    return link;
}

static far_layer_memory *new_memory(far_context *context)
{
    far_layer_memory *self = calloc(1, sizeof *self);
    if (!self || pthread_mutex_init(&self->lock, NULL)) {
        free(self);
        return NULL;
    }
    self->context = context;
    return self;
}

far_status far_layer_memory_join(far_context *context, far_layer_memory **memory)
{
    pthread_mutex_lock(&memories_lock);
    far_layer_memory **link = link_to(context);
    if (!*link)
        *link = new_memory(context);
    *memory = *link;
    if (*memory)
        (*memory)->layers++;
    pthread_mutex_unlock(&memories_lock);
    return *memory ? FAR_OK : FAR_NO_HOST_MEMORY();
}

void far_layer_memory_leave(far_layer_memory *memory)
{
    pthread_mutex_lock(&memories_lock);
    const bool is_last = --memory->layers == 0;
    if (is_last)
        *link_to(memory->context) = memory->next;
    pthread_mutex_unlock(&memories_lock);
    if (!is_last)
        return;

    for (int room = 0; room < FAR_ROOMS; room++)
        far_tensor_free(&memory->rooms[room]);
    if (memory->used_clblast)
        far_gemm_forget();
    pthread_mutex_destroy(&memory->lock);
    free(memory);
}

far_status far_make_room(far_layer_memory *memory, far_room room, uint64_t bytes)
{
    if (bytes <= far_packed_bytes(&memory->rooms[room]))
        return FAR_OK;
    far_device_info device;
    FAR_TRY(far_device_describe(far_context_device(memory->context), &device));
    const uint64_t roomy = bytes + bytes / SPARE_SHARE;
    const int64_t words = far_divide_up((int64_t)(roomy <= device.max_buffer_bytes ? roomy : bytes), sizeof(float));

    far_tensor larger;
    FAR_TRY(far_tensor_alloc(memory->context, FAR_F32, (const int64_t[]){1, 1, 1, words}, &larger));
    far_tensor_free(&memory->rooms[room]);
    memory->rooms[room] = larger;
    return FAR_OK;
}

far_status far_rows_in(far_layer_memory *memory, far_room room, far_type type, const far_tensor *like, int64_t width,
                       far_tensor *rows)
{
    *rows = (far_tensor){.type = type, .shape = {like->shape[FAR_BATCH], 1, like->shape[FAR_TOKENS], width}};
    FAR_TRY(far_make_room(memory, room, far_packed_bytes(rows)));
    rows->buffer = memory->rooms[room].buffer;
    return FAR_OK;
}

uint64_t far_layer_memory_bytes(far_layer_memory *memory)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&memory->lock);
    for (int room = 0; room < FAR_ROOMS; room++)
        bytes += far_packed_bytes(&memory->rooms[room]);
    pthread_mutex_unlock(&memory->lock);
    return bytes;
}
