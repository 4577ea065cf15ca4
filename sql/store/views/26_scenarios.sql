create or replace view scenarios as
select * from _store.scenarios
order by scenario;

comment on view scenarios is 'One row per scenario: its task and its options.';
