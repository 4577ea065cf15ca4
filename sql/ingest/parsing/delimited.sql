-- A well-formed delimited file, as text. Auto-detection is off, since it silently rounds ratings,
-- drops leading zeros and loses rows. A malformed row is an error.
select *
from
    read_csv(
        $path,
        columns = $text_columns,
        delim = $separator,
        quote = $quote,
        escape = $quote,
        header = $has_header,
        max_line_size = $max_line_size,
        auto_detect = false,
        strict_mode = true,
        compression = 'none',
        hive_partitioning = false
    );
