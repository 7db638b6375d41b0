/* How the kernels that belong to no path share out their work. */

/* One of `each` pieces of work for every head of the launch. */
typedef struct {
    int batch, head, index;
    bool live;
} piece;

/* Each head starts a new work-group, in which `size` work-items do a piece together. */
INLINE piece piece_at(const job *j, uint group, int each, int size)
{
    const uint together = THREADS / size, groups_a_head = DIVIDE_UP(each, together), sequence = group / groups_a_head;
    const int index = (group - sequence * groups_a_head) * together + get_local_id(0) / size;
    const int heads = j->grid.listed_heads ? j->grid.listed_heads : j->grid.heads;
    return (piece){sequence / heads, listed_head(j, sequence % heads), index, index < each};
}
