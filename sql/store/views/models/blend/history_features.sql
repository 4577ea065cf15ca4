-- The SQL equivalent of recsql/models/blend/history_features.py.

-- One row per recent item of the user: its weight in each weighting, the pair features and the user
-- features.
create or replace macro _store.blend_history(history_rows) as table
    with pairs as (
        select
            * exclude (steps),
            steps as stage_steps,
            flatten(steps) as all_steps,
            (settings ->> 'usual_weight')::double as median_weight,
            (settings ->> 'now')::bigint as now_us,
            (settings ->> 'time_unit')::double as time_unit_us,
            (rating - (settings ->> 'pivot')::double) / (settings ->> 'unit')::double
                as scaled_rating,
            list_min(all_steps) as step,
            len(all_steps) as n_events
        from query_table(history_rows)
        where shape = 'links'
    ),

    recent_pairs as (
        select
            *,
            count(*) over () as n_pairs,
            sum(n_events) over () as n_rows,
            max(list_max(all_steps)) over () + 1 as n_steps,
            max(moment) over () as last_timestamp_us,
            sum(scaled_rating) over () as rating_sum,
            greatest(scaled_rating, 0) as preference,
            coalesce(log2(1 + weight / median_weight), 0) as log_weight,
            (step = 0)::double as last_decay,
            pow(0.5, step / $RECENT_HALF_LIFE) as recent_decay,
            pow(0.5, step / $AMOUNT_HALF_LIFE) as amount_decay
        from pairs
        qualify
            row_number() over (order by step, item_index::bigint * $HASH_MULTIPLIER % 4294967296)
            <= (settings ->> 'most_items')::integer
    )

    select
        item_key,
        rating,
        _store.pack_source_key(run_id, item_key) as source_slot,
        last_decay * preference / sqrt(sum(last_decay) over ()) as last_weight,
        recent_decay * preference / sqrt(sum(recent_decay) over ()) as recent_weight,
        preference / sqrt(count(*) over ()) as all_weight,
        amount_decay
        * case
            when median_weight > 0 then log_weight
            else
                scaled_rating
                - (rating_sum + $PRIOR_RATING_COUNT) / (n_pairs + $PRIOR_RATING_COUNT)
        end
        / sqrt(sum(amount_decay) over ()) as amount_weight,
        map {
            'own.recent': list_sum(
                list_transform(all_steps, lambda _step: pow(0.5, _step / $PAIR_SHORT_HALF_LIFE))
            ),
            'own.longer': list_sum(
                list_transform(all_steps, lambda _step: pow(0.5, _step / $PAIR_LONG_HALF_LIFE))
            ),
            'own.occasions': ln(1 + n_events),
            'own.share': n_events / n_steps,
            'own.recency': pow(0.5, step),
            'own.amount': log_weight,
            'own.count_0': ln(1 + len(stage_steps[1])),
            'own.count_1': ln(1 + len(stage_steps[2])),
            'own.count_2': ln(1 + len(stage_steps[3])),
            'own.count_3': ln(1 + len(stage_steps[4])),
            'own.recency_0': coalesce(pow(0.5, list_min(stage_steps[1]) / $PAIR_LONG_HALF_LIFE), 0),
            'own.recency_1': coalesce(pow(0.5, list_min(stage_steps[2]) / $PAIR_LONG_HALF_LIFE), 0),
            'own.recency_2': coalesce(pow(0.5, list_min(stage_steps[3]) / $PAIR_LONG_HALF_LIFE), 0),
            'own.recency_3': coalesce(pow(0.5, list_min(stage_steps[4]) / $PAIR_LONG_HALF_LIFE), 0)
        } as pair_features,
        map {
            'user.last_time': coalesce(
                least(last_timestamp_us - now_us, 0) / nullif(time_unit_us, 0), 0
            ),
            'user.items': ln(n_pairs),
            'user.moments': ln(n_steps),
            'user.last_items': ln(sum(last_decay) over ()),
            'user.repeats': ln(n_rows / n_pairs)
        } as user_features
    from recent_pairs;
