-- A funnel is a list of lists of event kinds: the goal kinds, then the auxiliary kinds with the
-- highest and second highest weight. An event's stage is the 0-based index of its kind in the
-- funnel, or 3 for any other kind. It is 0 if there is no goal or the event has no kind.
create or replace macro _store.get_funnel_stage(kind, funnel) as
case
    when funnel is null or kind is null or list_contains(funnel[1], lower(kind)) then 0
    when list_contains(funnel[2], lower(kind)) then 1
    when list_contains(funnel[3], lower(kind)) then 2
    else 3
end::tinyint;

-- Whether an event is auxiliary (not a goal event). It is then never a target, and does not mark
-- its item as seen.
create or replace macro _store.is_auxiliary(kind, funnel) as
coalesce(not list_contains(funnel[1], lower(kind)), false);
