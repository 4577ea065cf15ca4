-- The stored items whose recorded withdrawal state is $is_withdrawn and is not yet applied.
select items.item_key from _store.items
inner join _store.withdrawal_states as states on items.item_id = states.item_id
left join _store.withdrawn_items as withdrawn on items.item_key = withdrawn.item_key
where states.is_withdrawn = $is_withdrawn and states.is_withdrawn = (withdrawn.item_key is null);
