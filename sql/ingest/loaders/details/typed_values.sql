-- The distinct values of each column that may be other than text. One value is enough to rule out
-- most columns of text, which are then not searched any further.
with last_values as (
    select
        place,
        max(cell) as cell
    from $cells
    group by place
),

candidates as (
    select place from last_values
    where
        list_contains($places::integer[], place)
        or _nullify_missing(cell) is null
        or _parse_boolean(cell) is not null
        or _may_be_date(cell)
        or _parse_amount(cell, '.') is not null
),

different as materialized (
    select distinct
        cells.place,
        cells.cell
    from $cells
    semi join candidates on cells.place = candidates.place
),

filled as (
    select
        place,
        unnest([_nullify_missing(cell)]) as cell
    from different
)

select * from filled
where cell is not null
order by place;
