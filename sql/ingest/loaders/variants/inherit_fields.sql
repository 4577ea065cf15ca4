-- Fills a variant's empty fields from its product's row, except in the columns $variant_columns.
-- The $deferred fields are filled in any column.
delete from $field_values
using $deferred
where field_values.line = deferred.line and field_values.column_index = deferred.column_index;

insert into $field_values
select
    variants.line,
    product.column_index,
    product.field_text
from $variants
inner join $field_values as product on variants.product_line = product.line
anti join $field_values as existing
    on variants.line = existing.line and product.column_index = existing.column_index
where
    not list_contains($variant_columns::integer[], product.column_index)
    or (variants.line, product.column_index)
    in (select (deferred.line, deferred.column_index) from $deferred);

update $file_rows
set
    title = coalesce(file_rows.title, product.title),
    genres = coalesce(file_rows.genres, product.genres)
from $variants
inner join $file_rows as product on variants.product_line = product.line
where file_rows.line = variants.line;
