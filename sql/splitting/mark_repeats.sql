-- Each test event with its role: 'repeat' if the training set has the same user and item (as a goal
-- event, if there is a goal), and otherwise 'new'.
with train_pairs as (
    select
        events.user_key,
        events.item_key
    from $events
    anti join $test_events
        on
            events.user_key = test_events.user_key and events.item_key = test_events.item_key
            and events.moment = test_events.moment
)

select
    test_events.*,
    if(
        exists (
            select 1 from train_pairs
            where
                train_pairs.user_key = test_events.user_key
                and train_pairs.item_key = test_events.item_key
        ),
        'repeat',
        'new'
    ) as role
from $test_events;
