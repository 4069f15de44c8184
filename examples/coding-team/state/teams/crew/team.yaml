name: crew
leader: lead
members: [lead, coder, reviewer]
