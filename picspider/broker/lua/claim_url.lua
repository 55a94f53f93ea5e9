-- Note that a batch has reached a URL otherwise than by following a link to it.
--
-- Keys: batch_seen, and those of its includes.
-- Arguments:
--   batch       its name
--   digest, by  the URL's digest, and that of the request that reached it
--   salt        for the batch's ids, if it has none yet
-- Returns: 1 if it had not reached it, or only by the same request, as before a crash or a retry.
--   Else 0.
--
--#include adding: id_from, salt_of
--#include batches: read_batch

if not read_batch(args.batch) then return 1 end
local seen, id = KEY.batch_seen .. args.batch, id_from(salt_of(args.batch, args.salt) .. args.digest)
redis.call('HSETNX', seen, id, args.by)
return redis.call('HGET', seen, id) == args.by and 1 or 0
