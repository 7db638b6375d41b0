/* The pattern file that a search fills, layer by layer. MInference's format has no room to say where a layer came from,
 * so a journal beside it does. A layer's line is written before the layer, so whenever the search is killed, every
 * layer in the file has one. */
#ifndef SEARCH_OUTPUT_H
#define SEARCH_OUTPUT_H

#include "search_capture.h"

typedef struct search_output {
    const char *path, *method;
    far_pattern_file *patterns;
    FILE *journal; /* locked against other searches */
    char journal_path[PATH_MAX + sizeof ".journal"];
} search_output;

/* Starts from zeros with `path` and `method` filled. Checks that the file could be written, and touches nothing. */
outcome search_output_plan(search_output *self);

/* Starts the file, or takes up an existing one if each of its layers is a result of this method for these captures.
 * With `append` it may also hold results for other layers. Close it whatever the outcome. */
outcome search_output_open(search_output *self, const capture_list *captures, bool append);
void search_output_close(search_output *self);

bool search_output_has(const search_output *self, int64_t layer);

outcome search_output_add(search_output *self, const capture *source, const far_search_result *results, int64_t heads);
outcome search_output_save(const search_output *self);

#endif
