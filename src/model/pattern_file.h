/* A pattern file in memory is its checked JSON, so that saving keeps the order of heads and the type of each score. */
#ifndef FAR_PATTERN_FILE_H
#define FAR_PATTERN_FILE_H

#include <farattn/patterns.h>

#include <jansson.h>

struct far_pattern_file {
    json_t *layers;
    char name[]; /* for messages */
};

/* FAR_INVALID, naming the file, unless it has the layer. */
far_status far_pattern_file_check_layer(const far_pattern_file *file, int64_t layer);

#endif
