/* A token's position. */

/* FAR_NO_POSITION for a bad one, which is also reported to far_finish(). Without ids or a plan, the host has checked.
 */
INLINE long position_of(const job *j, const tensor *ids, far_track track, int batch, int token)
{
    const long position =
        is_present(ids) ? *(global const int *)row_at(ids, batch, 0, token) : track.first + token * track.step;
    if ((position >= 0 && position < track.limit) || !(is_present(ids) || j->is_planned))
        return position;
    report_fault(j, FAR_BAD_POSITION);
    return FAR_NO_POSITION;
}

/* The track of one sequence's queries. */
INLINE far_track query_track(const job *j, const far_sequence *own)
{
    far_track track = j->positions.track;
    track.first += own->q_position * track.step;
    return track;
}
