-- Deletes events with a weight of 0. A row that is also invalid is kept, so it is reported.
delete from $staged
where
    case
        when weight = 0 and rating is not null then coalesce(_id(user_text) || _id(item_text), '')
    end
    != '';
