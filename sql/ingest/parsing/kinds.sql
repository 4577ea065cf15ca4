-- One row per staged or stored kind, most frequent first. Returns need no kind weight.
with positive_events as (
    select kind from $staged
    where weight > 0
    union all
    select kind from _store.events
    where weight > 0
)

select lower(kind) as kind from positive_events
where kind is not null
group by all
order by count(*) desc, kind;
