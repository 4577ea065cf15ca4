-- One row: the numbers of test pairs, test users, known users, and users with only a fallback list.
select
    sum(n_test)::double as n_test,
    count(*)::double as n_users,
    (count(*) filter (where is_known))::double as n_known_users,
    (count(*) filter (where user_key not in (
        select lists.user_key from $lists
        where not lists.is_fallback
    )))::double as n_fallback_users
from $user_hits;
