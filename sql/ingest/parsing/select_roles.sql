-- One row per source row, with a text column per role. Only a normalized CSV file has line numbers
-- and format errors (`problem`). An unassigned role reads the NULL column _absent.
with extended_rows as (
    select
        _source_row.*,
        null as _absent,
        to_json(_source_row) as _row_json
    from $source as _source_row
)

select
    (columns(lambda c: c = $line_column))::bigint as line,
    (columns(lambda c: c = $problem_column))::varchar as problem,
    (columns(lambda c: c = $row_column))::varchar as row_text,
    _to_id_text(columns(lambda c: c = $user_column)) as user_text,
    _to_id_text(columns(lambda c: c = $item_column)) as item_text,
    (columns(lambda c: c = $rating_column))::varchar as rating_text,
    (columns(lambda c: c = $clock_column))::varchar as clock_text,
    (columns(lambda c: c = $time_column))::varchar as date_text,
    -- A date may be compact (20240131), or have 00:00:00 from a timestamp type.
    case
        when not $has_clock or coalesce(trim(clock_text), '') = '' then date_text
        else
            regexp_replace(
                regexp_replace(nullif(trim(date_text), ''), '[T ]00:00:00$', ''),
                '^(\d{4})(\d\d)(\d\d)$',
                '\1-\2-\3'
            ) || ' ' || trim(clock_text)
    end as time_text,
    (columns(lambda c: c = $order_column))::varchar as order_text,
    (columns(lambda c: c = $weight_column))::varchar as weight_text,
    (columns(lambda c: c = $kind_column))::varchar as kind_text,
    (columns(lambda c: c = $price_column))::varchar as price_text,
    (columns(lambda c: c = $rank_column))::varchar as rank_text,
    (columns(lambda c: c = $prediction_column))::varchar as prediction_text,
    (columns(lambda c: c = $score_column))::varchar as score_text,
    (columns(lambda c: c = $fallback_column))::varchar as fallback_text,
    (columns(lambda c: c = $title_column))::varchar as title_text,
    (columns(lambda c: c = $genres_column))::varchar as genres_text
from extended_rows;
