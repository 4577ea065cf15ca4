-- One row per string in a scenario, and per user-defined view or macro.
with user_objects as (
    select
        database_name,
        schema_name,
        'view' as kind,
        view_name as object_name,
        sql as definition
    from duckdb_views()
    where not internal
    union all
    select
        database_name,
        schema_name,
        'macro' as kind,
        function_name as object_name,
        macro_definition as definition
    from duckdb_functions()
    where not internal
)

select
    'the scenario ' || scenarios.scenario as display_name,
    nodes.value ->> '$' as definition
from _store.scenarios
cross join json_tree(scenarios.options) as nodes
where nodes.type = 'VARCHAR'
union all
select
    'the scenario ' || scenario as display_name,
    scenario as definition
from _store.scenarios
union all
select
    'the ' || kind || ' ' || object_name as display_name,
    definition
from user_objects
where
    database_name = current_database()
    and schema_name != '_store'
    and object_name not in (select installed.name from _store.catalog as installed)
order by display_name;
