/* A token's position. */

/* FAR_NO_POSITION for a bad id, which is also reported to far_finish(). */
INLINE long position_of(const job *j, const tensor *ids, far_track track, int batch, int token)
{
    if (!is_present(ids))
        return track.first + token * track.step;
    const int id = *(global const int *)row_at(ids, batch, 0, token);
    if (id >= 0 && id < track.limit)
        return id;
    report_fault(j, FAR_BAD_POSITION);
    return FAR_NO_POSITION;
}
