-- SQLite. With autoincrement, a sequence number is never reused, even after its row is deleted.
pragma auto_vacuum = full;
pragma journal_mode = wal;

begin immediate;

create table if not exists identity (spool_id text not null);
insert into identity select $spool_id
where not exists (select 1 from identity);

create table if not exists events (
    number integer primary key autoincrement,
    user_id text not null,
    item_id text not null,
    moment integer not null,
    rating real,
    kind text,
    quantity real,
    weight real,
    price real
);

create table if not exists lists (
    number integer primary key autoincrement,
    request_id text not null,
    moment integer not null,
    user_id text,
    scenario text,
    experiment text,
    run_id integer,
    first_rank integer not null,
    item_ids text not null
);

-- The ids of posted events. The user's erasure clears user_id, and sets event_number to 0.
create table if not exists ids (
    digest blob not null unique,
    moment integer not null,
    event_number integer,
    user_id text
);
create index if not exists ids_by_moment on ids (moment);

-- The erasures that have been applied. Any remaining row of such a user was added afterwards.
create table if not exists erasures (erasure_id text primary key);

commit;
