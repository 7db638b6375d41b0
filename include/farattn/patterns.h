/* MInference's pattern files, which give every head of a model its sparse pattern. Part of libfarattn-model;
 * docs/patterns.md describes the format.
 *
 *     far_pattern_file *file = NULL;
 *     far_pattern patterns[32];
 *     far_pattern_file_load("llama.json", &file);
 *     far_layer_patterns(file, layer, 32, NULL, patterns);
 *     far_attend(context, &(far_attention){q, k, v, out, .sparse = &(far_sparse){patterns, 32}}, NULL);
 *     far_pattern_file_destroy(&file);
 *
 * Threads may share a file as long as none edits it. A file that cannot be read or written is FAR_INVALID. */
#ifndef FARATTN_PATTERNS_H
#define FARATTN_PATTERNS_H

#include <farattn/sparse.h>

#define FAR_MAX_FILE_INDEX 65535 /* of a head, or of a layer that is added */

typedef struct far_pattern_file far_pattern_file;

/* What a file says about one head. */
typedef struct far_head_entry {
    far_pattern_kind kind;   /* FAR_VERTICAL_SLASH, FAR_STREAMING or FAR_BLOCK_SPARSE */
    int64_t vertical, slash; /* columns and offsets, or sinks and window; block-sparse ignores them */
    double score;            /* from the search; attention ignores it */
} far_head_entry;

/* Make a file without layers, or read and check a whole one. */
FAR_API far_status far_pattern_file_create(far_pattern_file **file);
FAR_API far_status far_pattern_file_load(const char *path, far_pattern_file **file);

/* Frees the file and clears the handle, which may be NULL already. */
FAR_API void far_pattern_file_destroy(far_pattern_file **file);

/* Replaces `path` in one step: even after a crash it holds all of the old contents or all of the new. */
FAR_API far_status far_pattern_file_save(const far_pattern_file *file, const char *path);

FAR_API int64_t far_pattern_file_layers(const far_pattern_file *file);

/* One more than the highest head that the layer lists; 0 if it lists none, or lies outside the file. */
FAR_API int64_t far_pattern_file_heads(const far_pattern_file *file, int64_t layer);

/* A head that the layer does not list has the default, vertical-slash (1000, 6096) with a score of 1. */
FAR_API far_status far_pattern_file_get(const far_pattern_file *file, int64_t layer, int64_t head,
                                        far_head_entry *entry);

/* Adds empty layers until there are at least that many. */
FAR_API far_status far_pattern_file_extend(far_pattern_file *file, int64_t layers);

/* Extends the file as needed. */
FAR_API far_status far_pattern_file_set(far_pattern_file *file, int64_t layer, int64_t head,
                                        const far_head_entry *entry);

typedef struct far_pattern_options {
    int64_t starting_layer;  /* earlier layers are dense, whatever else is set */
    far_optional_real ratio; /* multiplies every entry's two budgets, rounding down; default 1 */

    /* Overrides for all heads. The first that is set wins. */
    bool dilated_1, dilated_2, dense, streaming;
    bool static_lines;   /* as `vertical_slash`, with 30 forced offsets: for far_estimate_lines(), to reuse its lines */
    bool vertical_slash; /* with each entry's budgets, whatever its kind */
    bool tri_shape;      /* streaming, with the last 100 queries dense */

    far_optional_int sinks, window; /* of `streaming` and `tri_shape`; default 128 and 3968 */
} far_pattern_options;

/* Writes the pattern of each of a layer's `heads` query heads. `options` may be NULL. A layer past the end, or one that
 * lists a head that the model lacks, means the wrong file and is refused. The patterns are for prefill: a single query
 * should attend densely. */
FAR_API far_status far_layer_patterns(const far_pattern_file *file, int64_t layer, int64_t heads,
                                      const far_pattern_options *options, far_pattern *patterns);

#endif
