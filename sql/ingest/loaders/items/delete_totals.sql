-- Deletes summary rows such as "Total", and returns their line numbers. A real product named Total
-- has both an id and a title, or is already in use.
create or replace temp macro _is_total(field_text) as
regexp_full_match(field_text, '(?i)((grand |sub-? ?)?totals?|sum|summe|gesamt)( ?\(.*\))?[ :]*');

delete from $file_rows
where
    case
        when problem is not null then _is_total(row_text)
        when id is null then _is_total(title)
        else
            _is_total(id)
            and regexp_full_match(coalesce(title, '0'), '(?i)[\d.,]+( (item|product|row|sku)s?)?')
            and id not in (
                select items.item_id from _store.items
                where items.title is not null or items.n_ratings > 0
            )
    end
returning line;
