-- The reason that a file's row with the id $field would not be stored, or NULL.
select
    case
        when
            $is_implicit
            and if($role = 'user', _is_missing_user($field), _is_missing_item($field))
            then 'stands for none. Send only events that have one'
        when _id($field) is null then _describe_id_error($field)
    end as reason;
