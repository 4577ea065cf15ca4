-- Deletes the staged rows of erased users, except rows that certainly postdate the erasure.
delete from $staged
where rowid in (
    with erased_rows as (
        select
            staged.rowid as staged_row,
            staged.moment,
            erased.salt,
            erased.id as user_id,
            erased.event_hashes,
            id_mapping.id as item_id,
            staged.moment is null
            or staged.moment <= epoch_us(erased.erased_at + to_hours($margin_hours))
            -- No clock is this far ahead, so the row's real time is unknown.
            or staged.moment > epoch_us(now() + interval 1 year) as is_undated_or_old
        from $staged as staged
        inner join $erased as erased on staged.user_text = erased.cell
        left join $id_mapping as id_mapping
            on id_mapping.role = 'item' and staged.item_text = id_mapping.cell
    ),

    zone_offsets as (
        select 900 * steps.step as offset_seconds
        from
            generate_series(-4 * $max_zone_difference_hours, 4 * $max_zone_difference_hours)
                as steps (step)
    )

    select staged_row from erased_rows
    where is_undated_or_old
    union all
    -- Matches an erased event in any time zone. A float cast may have added .0 to the item id.
    select erased_rows.staged_row
    from erased_rows
    cross join zone_offsets
    cross join
        unnest([erased_rows.item_id, regexp_replace(erased_rows.item_id, '\.0+$', '')])
            as item_ids (item_id)
    where
        not erased_rows.is_undated_or_old
        and len(erased_rows.event_hashes) > 0
        and list_contains(
            erased_rows.event_hashes,
            sha256(
                concat_ws(
                    ':',
                    erased_rows.salt,
                    erased_rows.user_id,
                    item_ids.item_id,
                    erased_rows.moment // 1000000 + zone_offsets.offset_seconds
                )
            )
        )
);
