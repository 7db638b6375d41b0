/* Projections on the tensor-core paths: see cl/linear/. */
#ifndef FAR_LINEAR_H
#define FAR_LINEAR_H

#include "engine/engine.h"
#include "engine/source.h"

/* As cl/linear/tile.cl has them. */
typedef struct far_linear_tiles {
    int rows, columns, depth;
    int down, across, deep;
    int stages;
} far_linear_tiles;

/* All ints, so that variants compare as bytes. */
typedef struct far_linear_variant {
    int path, type, sm;
    far_linear_tiles tiles;
} far_linear_variant;

/* A path has tiles for each class of token count, and then small ones, for a driver that refuses those. */
enum { FAR_TOKEN_CLASSES = 4, FAR_SMALL_TILES = FAR_TOKEN_CLASSES };

far_linear_variant far_linear_variant_of(far_path path, far_type type, int sm, int tiles);

int far_linear_threads(const far_linear_variant *variant);
void far_linear_source(const far_linear_variant *variant, far_text *source);

/* The grid has the batches, and the tokens as its queries. */
far_status far_engine_project(far_submission *submission, const far_task *task);

#endif
