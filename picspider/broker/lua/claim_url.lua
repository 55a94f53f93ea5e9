-- Note that a batch has reached a URL otherwise than by following a link to it.
-- Returns 1 if it had not, or only by the same request, as before a crash or a retry.
--#include adding

if not read_batch(args.batch) then return 1 end
local seen, id = KEY.batch_seen .. args.batch, id_from(salt_of(args.batch, args.salt) .. args.digest)
redis.call('HSETNX', seen, id, args.by)
return redis.call('HGET', seen, id) == args.by and 1 or 0
