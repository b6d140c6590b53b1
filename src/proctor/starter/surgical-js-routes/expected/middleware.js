const RANKS = ['guest', 'member', 'admin'];

exports.requireRole = (role) => (req, res, next) =>
  RANKS.indexOf(req.user.role) >= RANKS.indexOf(role) ? next() : res.status(403).end();

exports.limit = (perHour) => (req, res, next) =>
  req.user.callsThisHour < perHour ? next() : res.status(429).end();
