#include "search_output.h"

#include "output_file.h"
#include "search_fingerprint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#define WAY_OUT "; remove it, or choose another --out"

static const char journal_title[] = "farattn search journal\n";

enum { WORD_SIZE = 24 };

/* A line of the journal. */
typedef struct record {
    char layer[WORD_SIZE], method[WORD_SIZE], inputs[WORD_SIZE], result[WORD_SIZE];
} record;

outcome search_output_plan(search_output *self)
{
    output_file planned;
    TRY(output_file_plan(&planned, self->path));
    if (planned.exists && !S_ISREG(planned.existing.st_mode))
        return REFUSE("%s is not a regular file", self->path);
    snprintf(self->journal_path, sizeof self->journal_path, "%s.journal", planned.target);
    if (planned.exists && access(self->journal_path, F_OK) != 0)
        return REFUSE("%s exists, and has no journal to show that a search wrote it" WAY_OUT, self->path);
    return DONE;
}

static uint64_t result_fingerprint(const far_pattern_file *patterns, int64_t layer)
{
    uint64_t sum = EMPTY_FINGERPRINT;
    far_head_entry entry;
    const int64_t heads = far_pattern_file_heads(patterns, layer);
    for (int64_t head = 0; head < heads && far_pattern_file_get(patterns, layer, head, &entry) == FAR_OK; head++) {
        char text[128];
        snprintf(text, sizeof text, "%s %" PRId64 " %" PRId64 " %a\n", far_pattern_name(entry.kind), entry.vertical,
                 entry.slash, entry.score);
        sum = fingerprint_add(sum, text, strlen(text));
    }
    return sum;
}

/* The line that this search would write for the layer as it stands. */
static record own_record(const search_output *self, int64_t layer, uint64_t inputs)
{
    record own;
    snprintf(own.layer, WORD_SIZE, "%" PRId64, layer);
    snprintf(own.method, WORD_SIZE, "%s", self->method);
    snprintf(own.inputs, WORD_SIZE, "%016" PRIx64, inputs);
    snprintf(own.result, WORD_SIZE, "%016" PRIx64, result_fingerprint(self->patterns, layer));
    return own;
}

/* Empty if there is none. Earlier lines belong to results that never reached the file. */
static record latest_record(FILE *journal, const char *layer)
{
    record latest = {0}, read;
    rewind(journal);
    for (char line[256]; fgets(line, sizeof line, journal);)
        if (sscanf(line, "layer %23s method %23s inputs %23s result %23s", read.layer, read.method, read.inputs,
                   read.result) == 4 &&
            strcmp(read.layer, layer) == 0)
            latest = read;
    return latest;
}

static outcome check_finished_layer(const search_output *self, int64_t layer, const capture *source, bool append)
{
    const record own = own_record(self, layer, source ? source->fingerprint : 0);
    const record found = latest_record(self->journal, own.layer);
    if (strcmp(found.result, own.result) != 0)
        return REFUSE("%s: layer %s is not as a search left it" WAY_OUT, self->path, own.layer);
    if (strcmp(found.method, own.method) != 0)
        return REFUSE("%s: layer %s was searched with --method %s" WAY_OUT, self->path, own.layer, found.method);
    if (source && strcmp(found.inputs, own.inputs) != 0)
        return REFUSE("%s: layer %s was searched on other inputs than %s, or with another --dtype or --scale" WAY_OUT,
                      self->path, own.layer, source->folder);
    if (!source && !append)
        return REFUSE("%s: layer %s is not among the inputs; give its folder too, or --append if the model is the same",
                      self->path, own.layer);
    return DONE;
}

static outcome sync_journal(const search_output *self)
{
    if (fflush(self->journal) != 0 || fsync(fileno(self->journal)) != 0)
        return FAIL("cannot write %s: %s", self->journal_path, strerror(errno));
    return DONE;
}

static outcome open_journal(search_output *self)
{
    self->journal = fopen(self->journal_path, "a+");
    if (!self->journal)
        return REFUSE("cannot write %s: %s", self->journal_path, strerror(errno));
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(fileno(self->journal), F_SETLK, &whole) != 0)
        return errno == EAGAIN || errno == EACCES ? FAIL("another search is writing %s", self->path)
                                                  : FAIL("cannot lock %s: %s", self->journal_path, strerror(errno));

    char title[sizeof journal_title];
    rewind(self->journal);
    if (fgets(title, sizeof title, self->journal))
        return strcmp(title, journal_title) == 0 ? DONE
                                                 : REFUSE("%s is not a search's journal" WAY_OUT, self->journal_path);
    fputs(journal_title, self->journal);
    return sync_journal(self);
}

outcome search_output_open(search_output *self, const capture_list *captures, bool append)
{
    TRY(open_journal(self));
    if (access(self->path, F_OK) != 0)
        return from_library(far_pattern_file_create(&self->patterns));

    TRY(from_library(far_pattern_file_load(self->path, &self->patterns)));
    for (int64_t layer = 0; layer < far_pattern_file_layers(self->patterns); layer++)
        if (search_output_has(self, layer))
            TRY(check_finished_layer(self, layer, capture_of_layer(captures, layer), append));
    return DONE;
}

void search_output_close(search_output *self)
{
    if (self->journal)
        fclose(self->journal);
    far_pattern_file_destroy(&self->patterns);
}

bool search_output_has(const search_output *self, int64_t layer)
{
    return far_pattern_file_heads(self->patterns, layer) > 0;
}

outcome search_output_add(search_output *self, const capture *source, const far_search_result *results, int64_t heads)
{
    for (int64_t head = 0; head < heads; head++)
        TRY(from_library(far_pattern_file_set(self->patterns, source->layer, head, &results[head].best)));

    const record own = own_record(self, source->layer, source->fingerprint);
    fseek(self->journal, 0, SEEK_END);
    fprintf(self->journal, "layer %s method %s inputs %s result %s\n", own.layer, own.method, own.inputs, own.result);
    TRY(sync_journal(self));
    return search_output_save(self);
}

outcome search_output_save(const search_output *self)
{
    return far_pattern_file_save(self->patterns, self->path) == FAR_OK ? DONE : FAIL("%s", far_error_message());
}
