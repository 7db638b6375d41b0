/* One head's entry: as JSON, [type, vertical, slash, score], and as a pattern. */
#ifndef FAR_HEAD_ENTRY_H
#define FAR_HEAD_ENTRY_H

#include <farattn/patterns.h>

#include <jansson.h>

enum { FAR_FEW_FORCED_OFFSETS = 30 }; /* of the static variant and the searches */

/* What MInference gives a head that its file does not list. */
extern const far_head_entry far_default_entry;

far_status far_entry_read(const json_t *json, far_head_entry *entry);
far_status far_entry_write(const far_head_entry *entry, json_t **json);

/* Checks the entry, and turns budgets such as 1000.0 into the integers that MInference needs. */
far_status far_entry_normalize(json_t *json);

/* The pattern that MInference runs for the entry. */
far_pattern far_entry_pattern(const far_head_entry *entry);

#endif
