-- One row per task, with the run that serves it by default.
select
    answering.question,
    answering.run_id,
    runs.model,
    answering.is_deployed,
    runs.split_id is not null as is_of_split
from _store.answering
inner join _store.runs on answering.run_id = runs.run_id
where answering.question != 'explain'
order by list_position(['predict', 'recommend', 'similar'], answering.question);
