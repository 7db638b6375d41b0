/* The working memory that a context's layers share, so that a model needs no more of it than one layer does. */
#ifndef FAR_MODEL_LAYER_MEMORY_H
#define FAR_MODEL_LAYER_MEMORY_H

#include <farattn/tensor.h>
#include <pthread.h>

/* Each is a buffer of its own, as a device may cap one allocation. */
typedef enum far_room {
    FAR_ROOM_Q, /* or all of a fused projection */
    FAR_ROOM_K,
    FAR_ROOM_V,
    FAR_ROOM_ATTENDED,
    FAR_ROOM_STAGED_X,
    FAR_ROOM_STAGED_Y,
    FAR_ROOM_CLBLAST,
    FAR_ROOMS,
} far_room;

typedef struct far_layer_memory {
    far_context *context;
    pthread_mutex_t lock; /* held from a step's first use of the next two to its last */
    far_tensor rooms[FAR_ROOMS];
    bool used_clblast;

    int64_t layers;
    struct far_layer_memory *next;
} far_layer_memory;

far_status far_layer_memory_join(far_context *context, far_layer_memory **memory);
void far_layer_memory_leave(far_layer_memory *memory);

/* Packed rows, [batch, 1, tokens, width], at the start of a room. Should it grow, its earlier tensors are gone. */
far_status far_rows_in(far_layer_memory *memory, far_room room, far_type type, const far_tensor *like, int64_t width,
                       far_tensor *rows);

far_status far_make_room(far_layer_memory *memory, far_room room, uint64_t bytes);

uint64_t far_layer_memory_bytes(far_layer_memory *memory);

#endif
