-- The rows of select_roles.sql, with missing users and times filled from each order's first row.
with numbered_rows as (
    select
        *,
        row_number() over () as row_position,
        _trim_to_null(user_text) as row_user,
        _trim_to_null(time_text) as row_time
    from $role_fields
),

-- A row with no order id, user or time belongs to the preceding order.
orders as (
    select
        *,
        case
            when coalesce(row_user, row_time) is not null then _trim_to_null(order_text)
            else last_value(_trim_to_null(order_text) ignore nulls) over (order by row_position)
        end as order_id
    from numbered_rows
),

first_values as (
    select
        order_id,
        arg_min(row_user, row_position) as first_user,
        arg_min(row_time, row_position) as first_time
    from orders
    group by order_id
)

select
    orders.* exclude (row_position, row_user, row_time, order_id) replace (
        coalesce(orders.row_user, first_values.first_user) as user_text,
        coalesce(orders.row_time, first_values.first_time) as time_text
    )
from orders
left join first_values on orders.order_id = first_values.order_id
order by orders.row_position;
