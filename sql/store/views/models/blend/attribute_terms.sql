-- The SQL equivalent of recsql/models/blend/attribute_terms.py.

-- One row per item that the user's stored attributes affect. `effect` is added to its popularity if
-- the user has no history. Otherwise `lift` is added to the network's score.
create or replace macro _store.attribute_terms(
    requested_user_id, request_rows, history_rows
) as table
    with user_values as (
        select * from (
            select
                user_id as _id,
                name as _name,
                content as _content,
                amount as _amount
            from _store.user_attributes
        ) as renamed
        where _id = _store.normalize_id(requested_user_id)
    ),

    term_weights as (
        select
            run_id,
            (settings ->> 'attribute_worth')::double as prior_strength,
            prior_strength / (prior_strength + (select count(*) from query_table(history_rows)))
                as weight
        from query_table(request_rows)
    )

    select
        effects.item_key,
        sum(effects.effect)::float as effect,
        any_value(term_weights.weight)
        * ln(greatest(1 + sum(effects.relative_effect), $MIN_ATTRIBUTE_LIFT)) as lift
    from _store.attribute_effects as effects
    inner join term_weights on effects.run_id = term_weights.run_id
    inner join user_values on effects.name = user_values._name
    where
        effects.content = user_values._content
        or (user_values._amount >= effects.low and user_values._amount < effects.high)
    group by effects.item_key;
