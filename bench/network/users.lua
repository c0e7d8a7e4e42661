-- Has wrk acquire for random users. Its arguments are a token, a user path in which the user's
-- number goes as in printf, and how many users there are.
local headers, body, users

function init(args)
  headers = { Authorization = "Bearer " .. args[1] }
  body = '{"user_path":"' .. args[2] .. '"}'
  users = tonumber(args[3])
end

function request()
  return wrk.format("POST", "/api/v1/acquire", headers, body:format(math.random(users) - 1))
end

function done(summary)
  local errors = summary.errors
  print(summary.requests, errors.status + errors.connect + errors.read + errors.write)
end
