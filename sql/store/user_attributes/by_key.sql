-- One row per user with events and attribute: a number, or text that at least $min_users share.
select
    users.user_key as row_index,
    attributes.name,
    attributes.content,
    coalesce(attributes.amount, 'nan') as amount
from _store.user_attributes as attributes
inner join _store.users on attributes.user_id = users.user_id
qualify
    list_contains($numeric_names::varchar[], attributes.name)
    or count(*) over (partition by attributes.name, attributes.content) >= $min_users;
