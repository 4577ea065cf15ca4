-- The public macros compute a request once, as a few small CTEs, and pass their names to the macros
-- below and in models/. Planning takes longer than execution, so every CTE has a cost.

-- One row: the run that serves a task ('recommend', 'predict', 'similar' or 'explain').
create or replace macro _store.answering_run(requested_run_id, task) as table
    with selected_run as (
        select any_value(_run) as _selected
        from (select runs as _run from _store.runs) as renamed
        where _run['run_id'] = coalesce(requested_run_id::bigint, (
            select max(live_runs.run_id) from _store.live_runs
            where live_runs.question = task
        ))
    )

    select unnest(_selected) from selected_run
    where
        _store.require_current_database() and list_contains(_selected['answers'], task)
        or error(_store.format_task_error(requested_run_id, task, _selected['model']));

-- One row: the run that serves the task, and the user's key if the user is stored.
create or replace macro _store.request(requested_user_id, requested_run_id, task) as table
    with matching_user as (
        select *
        from (select
            users.user_id as _id,
            users.user_key as _key,
            users.last_batch as _batch
        from _store.users) as renamed
        where _id = _store.normalize_id(requested_user_id)
    )

    select
        answering.run_id,
        answering.split_id,
        answering.batch,
        answering.shape,
        answering.funnel,
        -- Each history row parses `settings`, so the long list of feature names is separate.
        json_merge_patch(answering.settings, '{"features": null}') as settings,
        answering.settings ->> '$.features[*]' as features,
        answering.min_support,
        answering.max_rating,
        matching_user._key as user_key,
        matching_user._batch as last_batch,
        exists(
            select 1 from _store.dropped_events as _dropped
            where
                _dropped.user_key = matching_user._key
                and answering.batch between _dropped.batch and _dropped.dropped_in - 1
        ) as has_dropped_events
    from _store.answering_run(requested_run_id, task) as answering
    left join matching_user on true;

-- One row per stored event of the user, and per basket item. A basket item is later than any event,
-- and has the median weight or, in a file of ratings, the maximum rating. With a goal, it is at
-- funnel stage 1.
create or replace macro _store.user_events(request_rows, basket_ids := null) as table
    with file_type as (
        select bool_or(is_implicit) as is_implicit from _store.batches
    )

    select
        request.* exclude (features),
        events.item_key,
        case when events.weight > 0 then 1 else events.rating end as rating,
        events.weight,
        events.kind,
        _store.get_funnel_stage(events.kind, request.funnel) as stage,
        events.moment,
        false as is_basket,
        events.batch > request.batch as is_since_fit,
        events.rating is not null and (events.weight is not null or events.superseded_in is null)
            as is_valid_now,
        case
            when events.weight is null then coalesce(events.superseded_in > request.batch, true)
            else events.rating is not null or request.split_id is not null
        end as was_valid_at_fit,
        (events.rating is null and events.weight > 0 and events.superseded_in > request.batch)
        is true as is_cancelled_since,
        events.weight < 0 and events.superseded_in is null as is_negative
    from _store.events
    inner join query_table(request_rows) as request on events.user_key = request.user_key
    union all
    select
        request.* exclude (features),
        basket.item_key,
        case when file_type.is_implicit then 1 else request.max_rating end as rating,
        case
            when file_type.is_implicit
                then coalesce(
                    request.settings ->> 'usual_weight',
                    request.settings ->> '$.confidence.usual_weight',
                    '1'
                )::double
        end as weight,
        null as kind,
        (request.funnel is not null)::tinyint as stage,
        (1::bigint << 62) + basket.list_index as moment,
        true as is_basket,
        false as is_since_fit,
        true as is_valid_now,
        true as was_valid_at_fit,
        false as is_cancelled_since,
        false as is_negative
    from _store.item_keys(basket_ids) as basket
    cross join query_table(request_rows) as request
    cross join file_type;

-- One row per item of the run that is in the user's history or basket. If the user has a new event
-- on such an item since the fit, or has dropped or cancelled events, the history is the current
-- events. Otherwise it is the run's training set. `batch` is the batch that it is valid for. With a
-- basket, `user_key` is NULL, since no stored user state applies.
-- `steps` has one list per funnel stage, with the time step of each event on the item: the number
-- of the user's distinct timestamps that are later.
create or replace macro _store.history(event_rows) as table
    with run_events as (
        select
            user_events.*,
            run_items.item_index,
            user_events.has_dropped_events
            or bool_or(
                (user_events.is_since_fit and user_events.is_valid_now)
                or user_events.is_cancelled_since
            ) over () as is_changed,
            bool_or(user_events.is_basket) over () as has_basket,
            max(case when user_events.is_basket then user_events.moment end)
                over (partition by user_events.item_key) as basket_moment,
            coalesce(held_out.user_key, left_out_users.user_key) is not null as is_held_out
        from query_table(event_rows) as user_events
        inner join _store.run_items
            on user_events.run_id = run_items.run_id and user_events.item_key = run_items.item_key
        left join _store.held_out
            on
                user_events.split_id = held_out.split_id
                and user_events.user_key = held_out.user_key
                and user_events.item_key = held_out.item_key
                and user_events.moment = held_out.moment
                and (user_events.stage > 0) = held_out.is_evidence
        left join _store.left_out_users
            on
                user_events.split_id = left_out_users.split_id
                and user_events.user_key = left_out_users.user_key
        where user_events.rating is not null
    ),

    valid_events as (
        select
            *,
            dense_rank() over (order by moment desc) - 1 as step
        from run_events
        where
            case
                -- An item's last rating in the basket replaces any other.
                when weight is null and moment < basket_moment then false
                when is_changed or is_basket then is_valid_now
                else was_valid_at_fit and not (is_since_fit or is_held_out)
            end
    )

    select
        run_id,
        shape,
        settings,
        case when not has_basket then user_key end as user_key,
        case when is_changed then last_batch else batch end as batch,
        item_key,
        item_index,
        max(rating) as rating,
        sum(weight) as weight,
        max(moment) as moment,
        [
            list_distinct(list(case when stage = 0 then step end)),
            list_distinct(list(case when stage = 1 then step end)),
            list_distinct(list(case when stage = 2 then step end)),
            list_distinct(list(case when stage = 3 then step end))
        ] as steps
    from valid_events
    group by all;
