-- Inserts a split, and returns its id.
insert into _store.splits by name
select
    nextval('_store.split_ids') as split_id,
    $name as name,
    $family as family,
    $parent_id as parent_id,
    $method as method,
    $settings as settings,
    $is_filtered as is_filtered,
    $repeats as repeats,
    $funnel::varchar[][] as funnel,
    $batch as batch,
    false as is_current,
    now() at time zone 'UTC' as created_at
returning split_id;
