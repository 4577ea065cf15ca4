-- Sets each item's number of distinct users. Only the users in $suspects can have duplicate pairs.
update _store.items set n_ratings = new_counts.n_ratings
from (
    with pairs as (
        select
            events.user_key,
            events.item_key
        from $events
        anti join $suspects on events.user_key = suspects.user_key
        where events.rating is not null
        union all
        select distinct
            events.user_key,
            events.item_key
        from $events
        semi join $suspects on events.user_key = suspects.user_key
        where events.rating is not null
    ),

    user_counts as (
        select
            item_key,
            count(*) as n_users
        from pairs
        group by item_key
    )

    select
        all_items.item_key,
        coalesce(user_counts.n_users, 0) as n_ratings
    from _store.items as all_items
    left join user_counts on all_items.item_key = user_counts.item_key
) as new_counts
where items.item_key = new_counts.item_key and items.n_ratings != new_counts.n_ratings;
